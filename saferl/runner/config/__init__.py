"""From the command line and YAML files to one checked `Experiment`."""
