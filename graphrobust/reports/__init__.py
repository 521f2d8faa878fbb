"""Tables, figures and gates from stored results."""
