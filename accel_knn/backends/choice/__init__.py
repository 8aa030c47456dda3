"""Where a job runs.

request.py     a job to be placed, and the provider that speaks for a back end before it is loaded
providers.py   the providers of the three back ends
chooser.py     what "auto" takes
"""
