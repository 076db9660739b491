from sklearn.model_selection import KFold, cross_val_score

FOLDS = KFold(3, shuffle=True, random_state=0)


def error_of(model, features, target) -> float:
    return -cross_val_score(model, features, target, cv=FOLDS, scoring="neg_root_mean_squared_error").mean()
