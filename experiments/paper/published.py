"""The paper's figures, in percent but for C. `None` stands where it gives no figure."""

from .summary import PAPER_WEIGHTINGS

Row = tuple[float | None, ...]


def _by_method(*rows: Row) -> dict[str, Row]:
    return dict(zip(["baseline", "sequential", *PAPER_WEIGHTINGS], rows, strict=True))


# For each of two decisions the score, C, +C and -C; then the average.
TABLE_1 = _by_method(
    (86.12, None, None, None, 54.85, None, None, None, 70.48),
    (86.12, None, None, None, 54.39, 32, 15.625, 37.5, 70.25),
    (86.07, 16, 43.75, 43.75, 54.43, 16, 12.5, 37.5, 70.25),
    (86.14, 3, 33.33, 33.33, 54.41, 29, 13.79, 37.93, 70.27),
    (86.30, 24, 50, 41.67, 54.78, 8, 12.5, 25, 70.54),
    (86.09, 12, 33.33, 50, 54.41, 20, 10, 40, 70.25),
    (86.42, 25, 52, 40, 54.82, 7, 14.29, 28.57, 70.62),
    (86.17, 16, 43.75, 43.75, 54.50, 16, 12.5, 37.5, 70.33),
)
TABLE_3 = _by_method(
    (73.05, None, None, None, 68.21, None, None, None, 70.47),
    (71.56, 75, 13.33, 46.66, 67.63, 255, 27.8, 32.2, 69.47),
    (73, 63, 36.5, 38.1, 66.38, 217, 19.8, 35.9, 69.47),
    (73, 63, 36.5, 38.1, 66.43, 217, 19.8, 35.9, 69.50),
    (72.88, 119, 31.93, 34.45, 67.54, 138, 23.2, 32.6, 70.03),
    (72.93, 63, 34.92, 38.1, 66.38, 219, 19.6, 35.6, 69.44),
    (71.62, 209, 25.83, 37.32, 68.16, 53, 26.4, 28.3, 69.78),
    (71.74, 198, 25.75, 36.86, 68.27, 72, 29.2, 27.8, 69.89),
)
TABLE_5 = _by_method(
    (73.62, None, None, None, 75.13, None, None, None, 74.01),
    (72.99, 330, 20.6, 46.36, 75.13, 0, 0, 0, 73.55),
    (73.53, 225, 25.78, 39.55, 75.46, 68, 63.24, 0, 74.03),
    (73.57, 212, 26.89, 39.62, 75.45, 73, 64.39, 0, 74.05),
    (73.35, 161, 25.46, 39.13, 75.35, 94, 65.96, 0, 74.01),
    (73.54, 205, 26.34, 40, 75.39, 75, 64, 0, 74.02),
    (73.63, 125, 26.4, 36, 75.49, 112, 68.75, 0, 74.12),
    (73.64, 131, 25.95, 35.11, 75.52, 111, 68.47, 0, 74.13),
)

# F1 on each of four levels; then the average.
TABLE_2 = _by_method(
    (56.73, 54.45, 43.43, 17.68, 54.64),
    (55.81, 53.17, 43.44, 24.18, 53.72),
    (52.38, 46.33, 49.66, 28.43, 50.17),
    (55.65, 54.67, 48.15, 23.73, 54.23),
    (56.35, 53.36, 48.11, 23.86, 54.54),
    (56.43, 53.25, 48.1, 24.02, 54.56),
    (56.79, 52.93, 47.53, 23.75, 54.61),
    (56.84, 52.66, 46.98, 22.63, 54.5),
)

# Satisfaction and set correctness.
TABLE_4: dict[str, dict[str, Row]] = {
    "flickr": {"baseline": (96.4, 53.40), "sequential": (100, 54.50), "entropy+prior": (100, 54.50)},
    "okvqa": {"baseline": (38.99, 54.43), "sequential": (100, 57.11), "entropy+prior": (100, 58.92)},
    "propara": {"baseline": (45.12, 23.30), "sequential": (100, 28.81), "prior": (100, 30.93)},
}

# The weighting that the paper puts forward for each task: in Table 4, or for 20News in appendix A.2.1.
FAVOURITE = {
    "flickr": "entropy+prior",
    "news20": "entropy+prior+accuracy",
    "okvqa": "entropy+prior",
    "propara": "prior",
}
