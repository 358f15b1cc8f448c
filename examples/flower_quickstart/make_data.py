"""Deal scikit-learn's handwritten digits out to three sites, as files in the present folder."""

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
images = np.rint(digits.images * 255 / 16).astype(np.uint8)
writers = np.array([f"w{number}" for number in range(len(images))])
for first, site in enumerate(["north", "south", "west"]):
    np.savez(f"{site}.npz", images=images[first::3], digit=digits.target[first::3], writer=writers[first::3])
