// The compiled part of <fulmen/mlflow.hpp>. Without its libraries it is empty.

#include <fulmen/base/requirements.hpp>

#if __has_include(<curl/curlver.h>)
#include <curl/curlver.h>
#endif

#if LIBCURL_VERSION_NUM >= 0x075500
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/loggers/mlflow/logger.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
