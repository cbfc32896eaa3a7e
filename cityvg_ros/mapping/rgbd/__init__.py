"""Objects from segmented RGB-D keyframes."""
