"""The U-Net's convolutions in the forms that are quick on a CPU."""
