#pragma once

// Every test that needs LibTorch includes this first. It is precompiled.

#include <torch/torch.h>
#undef CHECK  // LibTorch's macro would silently replace Catch2's

#include <filesystem>
#include <fstream>
#include <random>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/capture.hpp>
#include <fulmen/compile.hpp>
#include <fulmen/distributed.hpp>
#include <fulmen/fulmen.hpp>
#include <fulmen/ipu.hpp>
#include <fulmen/weights.hpp>
