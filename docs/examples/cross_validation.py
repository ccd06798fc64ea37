"""Cross-validate with the folds pooled, so that the score does not depend on their size.

Needs scikit-learn. The mean of per-fold scores flatters RMSE and ruins R2 as the folds shrink.
"""

from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

from xpmetrics.sklearn import cross_evaluate, scorer

X, y = load_diabetes(return_X_y=True)

search = GridSearchCV(Ridge(), {"alpha": [0.01, 0.1, 1, 10]}, scoring=scorer("rmse")).fit(X, y)
model = search.best_estimator_
print(f"Chosen: {model}\n")

print("folds   pooled RMSE, R2   mean of folds RMSE, R2")
for count in (5, 20, 100):
    folds = KFold(count, shuffle=True, random_state=0)
    pooled = cross_evaluate(model, X, y, ["rmse", "r2"], cv=folds)
    each = cross_validate(model, X, y, cv=folds, scoring={n: scorer(n) for n in ("rmse", "r2")})
    averaged = f"{-each['test_rmse'].mean():18.2f} {each['test_r2'].mean():6.3f}"
    print(f"{count:5} {pooled['rmse']:10.2f} {pooled['r2']:6.3f} {averaged}")
