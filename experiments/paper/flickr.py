"""Animal/Flower/Food (Table 1): a frozen ResNet-50, a linear head a level, and top-down decoding to compare with."""

from collections.abc import Sequence

from . import command, hierarchy
from .features import image_features


def main(arguments: Sequence[str] | None = None) -> None:
    parser = hierarchy.parser_for("flickr", __doc__)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a Hugging Face name or a folder")
    parser.add_argument("--pixels", type=command.positive, default=64, help="the side of the encoder's input")
    parser.add_argument(
        "--thumbnail",
        type=int,
        default=64,
        help="first shrink each image to this side, so that blur does not give the small food images away; 0 for never",
    )
    options = parser.parse_args(arguments)
    cache = command.start(options)
    examples = hierarchy.read_examples(options.data)
    features = image_features(
        examples["image"],
        cache,
        options.device,
        model=options.model,
        pixels=options.pixels,
        thumbnail=options.thumbnail,
    )
    hierarchy.run(options, cache, examples, features, sequential="top-down")


if __name__ == "__main__":
    main()
