"""`make accelerator-check`: whether usjax is right and fast on this machine's GPU or TPU, as one table.

With no accelerator it runs the same forms of the code on the CPU, at small sizes whose times mean nothing.
"""
