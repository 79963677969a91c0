"""The named arrays in HDF5, MATLAB and NumPy files, whatever they mean."""
