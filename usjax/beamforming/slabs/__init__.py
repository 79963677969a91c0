"""f-k migration with an F-number: the image in slabs of depth, each with a table of the exact receive kernel.

Stationary phase fails at the edge of an aperture, where the kernel's spectrum has Fresnel ripples that change
with depth. Within a slab they are a sum of a few terms, each a function of depth times a function of the
wavenumbers. `kernel` tabulates those, `sizes` lays out the slabs, and `costs` chooses them. `spectra`
transforms the channels, `migration` maps them onto the image's spectrum, `summing` adds the waves, and
`image` puts the slabs together, under a few rows of delay-and-sum.
"""
