"""Tables of image files and their labels, as spreadsheets and pandas write them."""
