"""The settings of a run: profiles, options and the configuration file."""
