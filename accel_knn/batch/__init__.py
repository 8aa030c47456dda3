"""Searches and predictions between files, and output folders from which a run can be resumed."""
