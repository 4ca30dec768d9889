// What most programs include, for a build system to precompile. GCC would warn of `#pragma once` in such a file.

#include <fulmen/base/requirements.hpp>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>
#include <fulmen/precompiled/instances.hpp>
