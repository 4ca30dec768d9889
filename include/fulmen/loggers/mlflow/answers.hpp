#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/text.hpp>
#include <fulmen/loggers/mlflow/credentials.hpp>
#include <fulmen/loggers/mlflow/names.hpp>

// What a server's answer means.

namespace fulmen::detail::mlflow {

/// A request failed. The message holds no credential.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, std::int64_t its_status = 0, std::chrono::seconds wait = {})
      : std::runtime_error{message}, status{its_status}, retry_after{wait} {}
  std::int64_t status;  ///< HTTP's, or 0 without an answer.
  std::chrono::seconds retry_after;
};

/// The server cannot be reached, or takes no request at all for now.
struct Outage : Failure {
  using Failure::Failure;
};

/// The server objects to this request, and may take others.
struct Refusal : Failure {
  Refusal(const std::string& message, std::int64_t its_status, std::string its_code)
      : Failure{message, its_status}, code{std::move(its_code)} {}
  std::string code;  ///< Such as RESOURCE_DOES_NOT_EXIST.
};

struct Answer {
  std::int64_t status = 0;
  std::string body;
  std::string location;
  std::int64_t retry_after = 0;  ///< In seconds.
};

/// The answer's JSON, or else it throws a `Failure` with the server's reason.
inline Json accepted(const Answer& answer, const Credentials& credentials) {
  using namespace std::chrono_literals;
  const std::int64_t status = answer.status;
  Json json = Json::parse(answer.body, nullptr, /*allow_exceptions=*/false);
  if (status == 200 && json.is_object()) return json;
  const auto shown = [&](const std::string& text) { return printable(shortened(credentials.masked(text), 500)); };

  // It is not followed, because the credentials were given for this address.
  if (const auto target = Url::parse(answer.location)) {
    const bool has_moved = status == 301 || status == 308;
    throw Outage{fmt::format("HTTP {}: it leads to {}{}", status,
                             shown(target->plain.substr(0, target->plain.find("/api/2.0/"))),
                             has_moved ? ". If the server has moved there, give that as tracking_uri" : ""),
                 status, has_moved ? 10min : 0min};
  }

  const auto field = [&](const char* name) {
    return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
  };
  std::string reason = field("message");
  // Parsing has undone the escapes that would hide a secret. Deep JSON stays as it is, since writing recurses.
  if (reason.empty()) {
    const bool is_shallow = std::ranges::count(answer.body, '[') + std::ranges::count(answer.body, '{') < 100;
    reason = json.is_structured() && is_shallow ? json_text(json) : answer.body;
  }
  const std::string message =
      fmt::format("HTTP {}: {}{}", status, shown(reason),
                  status == 401 ? "; check MLFLOW_TRACKING_TOKEN, or the name and password" : "");
  // A 400 or 404 without MLflow's code comes from something in between, such as a proxy whose server is down.
  if (status == 413 || ((status == 400 || status == 404) && !field("error_code").empty()))
    throw Refusal{message, status, field("error_code")};
  throw Outage{message, status, std::chrono::seconds{std::clamp<std::int64_t>(answer.retry_after, 0, 3600)}};
}

}  // namespace fulmen::detail::mlflow
