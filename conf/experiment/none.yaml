# @package _global_
# No recipe.
