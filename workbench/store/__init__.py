"""Runs, recordings and logs in a database (`runs.Store`) or in shipped bundles, behind `source.RunSource`."""
