"""Reading cines and masks: DICOM, video, NIfTI and pictures."""
