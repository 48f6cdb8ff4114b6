"""From the bytes of pictures, slides, DICOM, volumes and masks to arrays with their geometry."""
