"""What happened to a picture: blur, sensor curve and noise; and what pictures are like."""
