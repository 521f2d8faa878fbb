"""From a model and a graph to a verdict: the record, its warnings, gates and the audit."""
