// ccache:disable (a precompiled header holds its clone's paths, so clones cannot share it)
// This is the file that is precompiled, since GCC warns of `#pragma once` in a main file.
#include "pch.hpp"
