#pragma once

// Export to ONNX. `fulmen.hpp` leaves it out, since it needs ONNX's library.

#include <fulmen/base/requirements.hpp>

#include <fulmen/graph/backends/onnx/export.hpp>
