site_name: jointwise
site_description: The best consistent labels from several models' scores and your rules.
site_dir: build/site
use_directory_urls: false # so that the pages also open as files
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the default fonts come from the network
  icon: {logo: material/file-tree}
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette: {primary: blue grey, accent: blue}
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search

nav:
  - Start: index.md
  - tutorial.md
  - Recipes:
      - recipes/classifiers.md
      - recipes/judges.md
      - recipes/no-gold.md
      - recipes/taxonomy.md
      - recipes/ontology.md
      - recipes/entities.md
      - recipes/relations.md
      - recipes/sequences.md
      - recipes/parsing.md
      - recipes/grids.md
      - recipes/llm.md
      - recipes/linking.md
      - recipes/quotas.md
      - recipes/training.md
      - recipes/gpu.md
      - recipes/serving.md
  - Schemas:
      - schema.md
      - rules.md
      - hierarchies.md
      - shortlists.md
      - models.md
      - across.md
      - suggest.md
  - Commands:
      - command-line.md
      - scores.md
      - evaluating.md
      - probabilities.md
      - deciding.md
      - explaining.md
      - large-data.md
  - Python:
      - python.md
      - extraction.md
      - pytorch.md
      - scikit-learn.md
      - learning.md
      - api.md
  - Background:
      - method.md
      - results.md
      - benchmarks.md
      - limits.md
      - architecture.md
