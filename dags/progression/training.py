from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from .scoring import error_of


def fit(features, target, c: float = 1.0, kernel: str = "rbf") -> dict:
    model = make_pipeline(StandardScaler(), SVR(C=c, kernel=kernel))
    return {"rmse": error_of(model, features, target), "model": model.fit(features, target)}
