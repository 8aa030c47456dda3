"""How well a table's target can be predicted: splits, the choice of k, scores, and the report."""
