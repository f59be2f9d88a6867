"""`make real-programs`: each recipe of docs/recipes.md, in front of the real program."""
