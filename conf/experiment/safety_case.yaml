# @package _global_
# Every analysis that applies to the chosen environment and agent, as child runs with one report.
safety_case: true
