"""Projects handwritten digits onto their principal components, and reports how much variance those keep."""

import os

import nni
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)
projection = PCA(nni.get_next_parameter()["components"], random_state=0).fit(train_x)
for name, images, labels in (("train", train_x, train_y), ("test", test_x, test_y)):
    np.savez(os.path.join(os.environ["NNI_OUTPUT_DIR"], name), x=projection.transform(images), y=labels)
nni.report_final_result(projection.explained_variance_ratio_.sum())
