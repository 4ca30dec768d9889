#pragma once

#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <curl/curl.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>

namespace fulmen::detail::mlflow {

using Json = nlohmann::json;

/// The server could not be reached, or may well take the same request later.
struct Outage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The server will never take this request.
struct Refusal : std::runtime_error {
  Refusal(std::string its_code, const std::string& message) : std::runtime_error{message}, code{std::move(its_code)} {}
  std::string code;  ///< Such as RESOURCE_DOES_NOT_EXIST.
};

/// One connection to a tracking server's REST API. No message of its own holds a credential.
class Client {
 public:
  /// Reads MLflow's variables for credentials and TLS. Requests end early once `abort` is requested.
  Client(std::string uri, std::stop_token abort) : uri_{std::move(uri)}, abort_{std::move(abort)} {
    if (!uri_.starts_with("http://") && !uri_.starts_with("https://")) {
      misconfigured(
          "[MlflowLogger] tracking_uri, or else MLFLOW_TRACKING_URI, must start with http:// or https://. For a local "
          "store, run `mlflow server` and give its address.");
    }
    while (uri_.ends_with('/')) uri_.pop_back();
    if (!curl_) throw std::bad_alloc{};
    if (token_.find_first_of("\r\n") != std::string::npos)
      misconfigured("[MlflowLogger] MLFLOW_TRACKING_TOKEN holds a line break. Remove it.");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 120L);  // MLflow's own timeout, but an upload that moves may take longer
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &Client::is_aborted);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_WRITEFUNCTION, &Client::receive);
    set(CURLOPT_WRITEDATA, this);
    set_credentials();
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() = default;

  /// The address without a name and password.
  [[nodiscard]] std::string shown() const {
    const std::size_t host = uri_.find("//") + 2;
    const std::size_t at = uri_.rfind('@');
    return at == std::string::npos ? uri_ : uri_.substr(0, host) + uri_.substr(at + 1);
  }

  Json get(std::string_view endpoint, std::string_view key, const std::string& value) {
    set(CURLOPT_HTTPGET, 1L);
    return perform(fmt::format("mlflow/{}?{}={}", endpoint, key, escaped(value)), "Accept: application/json");
  }

  Json post(std::string_view endpoint, const Json& body) {
    const std::string text = body.dump(-1, ' ', false, Json::error_handler_t::replace);
    set(CURLOPT_POSTFIELDS, text.c_str());
    // libcurl sends a request again if a reused connection closes without an answer, which would make a second run.
    set(CURLOPT_FRESH_CONNECT, endpoint == "runs/create" ? 1L : 0L);
    return perform(fmt::format("mlflow/{}", endpoint), "Content-Type: application/json");
  }

  /// `folder` is a path in the server's store of artifacts.
  void upload(const std::filesystem::path& file, std::string_view folder) {
    const std::unique_ptr<std::FILE, Free> input{std::fopen(file.c_str(), "rbe")};
    std::error_code error;
    const auto size = static_cast<curl_off_t>(file_size(file, error));
    if (!input || error) throw Refusal{"", "the file cannot be read"};
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_READDATA, input.get());
    set(CURLOPT_INFILESIZE_LARGE, size);
    perform(fmt::format("mlflow-artifacts/artifacts/{}/{}", folder, escaped(file.filename())),
            "Content-Type: application/octet-stream");
  }

 private:
  struct Free {
    void operator()(CURL* handle) const { curl_easy_cleanup(handle); }
    void operator()(curl_slist* list) const { curl_slist_free_all(list); }
    void operator()(char* text) const { curl_free(text); }
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  static constexpr std::size_t max_reply_bytes = 16 << 20;

  void set(CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); }

  void set_credentials() {
    // As in MLflow's own client, a name and password go before a token.
    if (const std::string user = environment_variable("MLFLOW_TRACKING_USERNAME");
        !user.empty() && !password_.empty()) {
      set(CURLOPT_USERNAME, user.c_str());
      set(CURLOPT_PASSWORD, password_.c_str());
    } else if (!token_.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token_.c_str());
    }
    for (const auto& [option, name] : {std::pair{CURLOPT_CAINFO, "MLFLOW_TRACKING_SERVER_CERT_PATH"},
                                       std::pair{CURLOPT_SSLCERT, "MLFLOW_TRACKING_CLIENT_CERT_PATH"}}) {
      if (const std::string path = environment_variable(name); !path.empty()) set(option, path.c_str());
    }
    const std::string insecure = environment_variable("MLFLOW_TRACKING_INSECURE_TLS");
    if (insecure == "1" || curl_strequal(insecure.c_str(), "true") != 0) {
      set(CURLOPT_SSL_VERIFYPEER, 0L);
      set(CURLOPT_SSL_VERIFYHOST, 0L);
    }
  }

  static int is_aborted(void* self, curl_off_t /*all_down*/, curl_off_t /*down*/, curl_off_t /*all_up*/,
                        curl_off_t /*up*/) {
    return static_cast<Client*>(self)->abort_.stop_requested() ? 1 : 0;
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t count, void* self) {
    std::string& reply = static_cast<Client*>(self)->reply_;
    return reply.size() + count > max_reply_bytes ? 0 : (reply.append(data, count), count);
  }

  [[nodiscard]] std::string escaped(const std::string& text) const {
    return std::unique_ptr<char, Free>{curl_easy_escape(curl_.get(), text.data(), static_cast<int>(text.size()))}.get();
  }

  /// A server may repeat what it was sent.
  [[nodiscard]] std::string without_secrets(std::string text) const {
    for (const std::string& secret : {token_, password_}) {
      for (std::size_t place = 0; !secret.empty() && (place = text.find(secret, place)) != std::string::npos;
           place += 3)
        text.replace(place, secret.size(), "***");
    }
    return fmt::format("{:.300}", text);
  }

  Json perform(std::string_view path, const char* header) {
    if (abort_.stop_requested()) throw Outage{"time is up"};
    const std::unique_ptr<curl_slist, Free> headers{curl_slist_append(nullptr, header)};
    set(CURLOPT_URL, fmt::format("{}/api/2.0/{}", uri_, path).c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    reply_.clear();
    const CURLcode result = curl_easy_perform(curl_.get());
    set(CURLOPT_UPLOAD, 0L);
    if (result == CURLE_PEER_FAILED_VERIFICATION)
      throw Outage{"its certificate is not trusted; name the right one in MLFLOW_TRACKING_SERVER_CERT_PATH"};
    if (result != CURLE_OK) throw Outage{curl_easy_strerror(result)};
    long status = 0;  // NOLINT(google-runtime-int): libcurl's type
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status == 401 || status == 403)
      throw Outage{fmt::format("HTTP {}; check MLFLOW_TRACKING_TOKEN, or the name and password", status)};
    Json reply = Json::parse(reply_, nullptr, /*allow_exceptions=*/false);
    if (status == 200 && reply.is_object()) return reply;
    if (status == 413) throw Refusal{"", "it is too large for the server"};
    // An answer without MLflow's code comes from something in between, such as a proxy whose server is down.
    if ((status != 400 && status != 404) || !reply.is_object() || !reply["error_code"].is_string())
      throw Outage{fmt::format("HTTP {}, without MLflow's answer", status)};
    throw Refusal{reply["error_code"],
                  without_secrets(reply["message"].is_string() ? reply["message"] : reply["error_code"])};
  }

  std::string uri_;
  std::stop_token abort_;
  std::string token_ = environment_variable("MLFLOW_TRACKING_TOKEN");
  std::string password_ = environment_variable("MLFLOW_TRACKING_PASSWORD");
  std::unique_ptr<CURL, Free> curl_{curl_easy_init()};
  std::string reply_;
};

}  // namespace fulmen::detail::mlflow
