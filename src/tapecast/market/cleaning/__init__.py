"""The rules that set rows aside and adjust for splits. Files and the stream call the same ones.

Each rule judges a row by itself and by a small record of its symbol's earlier rows, so none looks ahead.
"""
