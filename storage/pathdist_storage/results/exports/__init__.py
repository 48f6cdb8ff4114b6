"""Results in the formats that clinicians' tools open. Each writer returns bytes."""

NOT_DICOM = "a DICOM export refers to its source images, and these are not DICOM"
