"""The champion: the model that a recurring sweep stands behind, and the settings that it was trained with.

`contenders` says who runs in a contest, `contest` runs them, `decision` judges their scores, and `publishing` stores
the outcome in the `registry`. `actions` has what users do by hand, and `describing` what they get to see.
"""
