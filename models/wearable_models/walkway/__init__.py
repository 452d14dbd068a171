"""The walkway segmentation network: its data, teacher, training and evaluation."""
