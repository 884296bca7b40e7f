"""A masker for each geometry: it reads images, masks them, lays out their prior and exports maps.

`base.py` states the contract, `choice.py` chooses the masker, and `reading.py` runs it.
"""
