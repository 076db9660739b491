"""Trains a linear classifier on handwritten digits, and prints its accuracy after each epoch."""

import argparse
import os
import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--alpha", type=float, default=1e-4)
parser.add_argument("--loss", default="hinge")
flags = parser.parse_args()

seed = int(os.environ.get("NNI_TRIAL_SEED", 0))
images, labels = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, random_state=seed)
model = SGDClassifier(alpha=flags.alpha, loss=flags.loss, random_state=seed)
for epoch in range(30):
    model.partial_fit(train_x, train_y, classes=range(10))
    print(f"epoch={epoch} accuracy={model.score(test_x, test_y):.4f}")
Path(os.environ["NNI_OUTPUT_DIR"], "model.pickle").write_bytes(pickle.dumps(model))
