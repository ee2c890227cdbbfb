"""Print the requirements of the tests, with each library at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = [each for extra, needs in extras.items() if extra not in ("test", "bench", "docs") for each in needs]
by_name = {each: each for each in extras["docs"]}
for requirement in (*project["dependencies"], *for_users, *extras["test"]):
    by_name.setdefault(re.split(r"[^\w-]", requirement)[0], requirement.replace(">=", "=="))
del by_name[project["name"]]
del by_name["triton"]  # the lowest PyTorch pins an older one, on which the fused kernel's tests skip
print(*by_name.values(), sep="\n")
