#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>

namespace fulmen::detail::mlflow {

/// Frees whatever libcurl has made.
struct CurlFree {
  void operator()(CURL* handle) const { curl_easy_cleanup(handle); }
  void operator()(CURLU* url) const { curl_url_cleanup(url); }
  void operator()(curl_slist* list) const { curl_slist_free_all(list); }
  void operator()(char* text) const { curl_free(text); }
};

inline std::string percent_encoded(const std::string& text) {
  const std::unique_ptr<char, CurlFree> encoded{curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size()))};
  if (!encoded) throw std::bad_alloc{};
  return encoded.get();
}

/// The parts of an HTTP or HTTPS address, as libcurl reads them.
struct Url {
  std::string origin;  ///< As "https://host:443".
  std::string plain;   ///< Without a name, password, query or final slash.
  std::string path;    ///< Without a final slash.
  std::string user;
  std::string password;

  static std::optional<Url> parse(const std::string& text) {
    if (!text.starts_with("http://") && !text.starts_with("https://")) return std::nullopt;
    const std::unique_ptr<CURLU, CurlFree> url{curl_url()};
    if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return std::nullopt;
    const auto part = [&](CURLUPart which, unsigned flags = 0) {
      char* found = nullptr;
      curl_url_get(url.get(), which, &found, flags);
      const std::unique_ptr<char, CurlFree> owner{found};
      return std::string{found != nullptr ? found : ""};
    };
    const std::string machine = part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST);
    const std::string port = part(CURLUPART_PORT);
    std::string path = part(CURLUPART_PATH);
    path.erase(path.find_last_not_of('/') + 1);
    return Url{.origin = machine + ':' + part(CURLUPART_PORT, CURLU_DEFAULT_PORT),
               .plain = machine + (port.empty() ? "" : ":") + port + path,
               .path = path,
               .user = part(CURLUPART_USER, CURLU_URLDECODE),
               .password = part(CURLUPART_PASSWORD, CURLU_URLDECODE)};
  }
};

using Json = nlohmann::json;

/// Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// A variable that goes into a header, without spaces around it.
inline std::string header_variable(const char* name) {
  std::string value = environment_variable(name);
  value.erase(value.find_last_not_of(" \t\r\n") + 1).erase(0, value.find_first_not_of(" \t\r\n"));
  if (value.find_first_of("\r\n") != std::string::npos)
    misconfigured("[MlflowLogger] {} holds a line break. Remove it.", name);
  return value;
}

/// The one owner of the passwords and tokens, so that it can take them out of whatever a server repeats.
class Credentials {
 public:
  /// As in MLflow's own client, a name and password go before a token.
  explicit Credentials(const Url& server) {
    const std::string user = environment_variable("MLFLOW_TRACKING_USERNAME");
    const std::string password = environment_variable("MLFLOW_TRACKING_PASSWORD");
    const std::string token = header_variable("MLFLOW_TRACKING_TOKEN");
    if (!user.empty() && !password.empty()) {
      use_basic(user + ':' + password);
    } else if (!token.empty()) {
      header_ = "Authorization: Bearer " + token;
    } else if (!server.user.empty() || !server.password.empty()) {
      use_basic(server.user + ':' + server.password);
    }
    // A name without a password is a token.
    for (const std::string& secret : {password, token, server.password.empty() ? server.user : server.password})
      add_secret(secret);
    std::ranges::sort(secrets_, std::greater{}, &std::string::size);  // one may hold another
  }

  /// Empty if there are none.
  [[nodiscard]] const std::string& header() const { return header_; }

  [[nodiscard]] std::string masked(std::string text) const {
    for (const std::string& secret : secrets_) {
      for (std::size_t place = 0; (place = text.find(secret, place)) != std::string::npos; place += 3)
        text.replace(place, secret.size(), "***");
    }
    return text;
  }

 private:
  void use_basic(std::string_view pair) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const auto byte = [&](std::size_t i) { return i < pair.size() ? static_cast<unsigned char>(pair[i]) : 0U; };
    std::string base64;
    for (std::size_t bit = 0; bit < 8 * pair.size(); bit += 6)
      base64 += digits[(((byte(bit / 8) << 8U) | byte((bit / 8) + 1)) >> (10 - (bit % 8))) & 63U];
    add_secret(base64);
    header_ = "Authorization: Basic " + base64 + std::string((4 - (base64.size() % 4)) % 4, '=');
  }

  /// Also as it is spelled in an address and in JSON.
  void add_secret(const std::string& secret) {
    if (secret.empty()) return;
    const std::string quoted = json_text(secret);
    secrets_.insert(secrets_.end(), {secret, percent_encoded(secret), quoted.substr(1, quoted.size() - 2)});
  }

  std::string header_;
  std::vector<std::string> secrets_;
};

}  // namespace fulmen::detail::mlflow
