import argparse
import csv

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

parser = argparse.ArgumentParser(description="Classifies digits.")
parser.add_argument("--learning-rate", type=float, default=0.001)
parser.add_argument("--layers", type=int, nargs="+", default=[64])
parser.add_argument("--standardize", action="store_true")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
train_x, val_x, train_y, val_y = train_test_split(scale(images) if args.standardize else images, labels, random_state=0)
model = MLPClassifier(args.layers, learning_rate_init=args.learning_rate)

with open("log.csv", "w", newline="", buffering=1) as file:
    log = csv.writer(file)
    log.writerow(["epoch", "loss", "val_accuracy"])
    for epoch in range(args.epochs):
        model.partial_fit(train_x, train_y, classes=range(10))
        log.writerow([epoch, model.loss_, model.score(val_x, val_y)])
