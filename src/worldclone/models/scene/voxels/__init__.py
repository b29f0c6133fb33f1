"""The general renderer: sparse voxels in levels of detail, marched by a free ray for each pixel."""
