"""Running a spec or an audit: plan its cells, run their steps, store the results."""
