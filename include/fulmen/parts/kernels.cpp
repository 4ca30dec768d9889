// The kernels that engine.cpp runs. It needs no LibTorch. Always optimize it.

#include <fulmen/graph/backends/cpu/kernels/kernels.cpp>  // NOLINT(bugprone-suspicious-include)
