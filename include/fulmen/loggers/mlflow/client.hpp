#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <curl/curl.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/signal_guards.hpp>
#include <fulmen/loggers/mlflow/answers.hpp>

namespace fulmen::detail::mlflow {

/// One connection to a tracking server's REST API. No message of its own holds a credential.
class Client {
 public:
  /// Reads MLflow's variables. Requests end early once `abort` is requested. Only the server and `artifact_server` get
  /// the credentials.
  Client(const std::string& uri, std::stop_token abort, const std::string& artifact_server = "")
      : server_{checked(uri, "tracking_uri, or else MLFLOW_TRACKING_URI,")},
        artifact_origin_{artifact_server.empty() ? "" : checked(artifact_server, "artifact_server").origin},
        abort_{std::move(abort)} {
    if (!curl_) throw std::bad_alloc{};
    set(CURLOPT_NOSIGNAL, 1L);  // or libcurl would change the whole process's handlers
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 120L);  // MLflow's own timeout, but an upload that moves may take longer
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &Client::is_aborted);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_WRITEFUNCTION, &Client::receive);
    set(CURLOPT_WRITEDATA, this);
    set_certificates();
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() {
    const QuietBrokenPipes quiet;  // TLS says goodbye
    curl_.reset();
  }

  /// The address for messages and files. A password with a bare `/` may have passed for a port and a path.
  [[nodiscard]] std::string shown() const {
    const std::string& plain = server_.plain;
    const std::size_t at = plain.rfind('@');
    return at == std::string::npos ? plain : plain.substr(0, plain.find("//") + 2) + "***" + plain.substr(at);
  }
  [[nodiscard]] const std::string& workspace() const { return workspace_; }

  /// `value` ends the query that `key` begins.
  Json get(std::string_view endpoint, std::string_view key, const std::string& value) {
    set(CURLOPT_HTTPGET, 1L);
    return perform(fmt::format("{}/api/2.0/mlflow/{}?{}={}", server_.plain, endpoint, key, percent_encoded(value)),
                   "Accept: application/json");
  }

  Json post(std::string_view endpoint, const Json& body) {
    const std::string text = json_text(body);
    set(CURLOPT_POSTFIELDS, text.c_str());
    // libcurl sends a request again if a reused connection closes without an answer, which would make a second run.
    set(CURLOPT_FRESH_CONNECT, endpoint == "runs/create" ? 1L : 0L);
    return perform(fmt::format("{}/api/2.0/mlflow/{}", server_.plain, endpoint), "Content-Type: application/json");
  }

  /// Puts a file into a folder of artifacts. Returns why not, if trying again is of no use.
  std::optional<std::string> upload(const std::filesystem::path& file, const std::string& artifact_uri) {
    const std::optional<Url> folder = Url::parse(over_http(artifact_uri));
    if (!folder) return "the server does not take this experiment's artifacts. Start it with --serve-artifacts";
    const auto close = [](std::FILE* open) { std::fclose(open); };
    const std::unique_ptr<std::FILE, decltype(close)> input{std::fopen(file.c_str(), "rbe")};
    std::error_code error;
    const auto size = static_cast<curl_off_t>(file_size(file, error));
    if (!input || error) return "the file cannot be read";
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_READDATA, input.get());
    set(CURLOPT_INFILESIZE_LARGE, size);
    // Whoever makes an experiment chooses its place, and must not get the others' credentials by that.
    const bool is_trusted = curl_strequal(folder->origin.c_str(), server_.origin.c_str()) != 0 ||
                            curl_strequal(folder->origin.c_str(), artifact_origin_.c_str()) != 0;
    try {
      perform(folder->plain + '/' + percent_encoded(file.filename()), "Content-Type: application/octet-stream",
              is_trusted);
    } catch (const Failure& failure) {
      if (failure.status == 413) return "it is too large for the server";
      if (is_trusted || (failure.status != 401 && failure.status != 403)) throw;
      return fmt::format("{} has had no credentials ({}). If you trust it with them, give it as artifact_server",
                         printable(folder->origin), failure.what());
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t max_reply_bytes = 16 << 20;

  static Url checked(const std::string& uri, std::string_view name) {
    if (std::optional<Url> url = Url::parse(uri); url && uri.find_first_of("?#") == std::string::npos) return *url;
    misconfigured(
        "[MlflowLogger] {} must start with http:// or https://, and have no query. In a password, spell / as %2F, @ as "
        "%40, ? as %3F and # as %23. For a local store, run `mlflow server` and give its address.",
        name);
  }

  /// As MLflow's client reads `mlflow-artifacts://host/path`: its host, if it has one, replaces the tracking server's.
  [[nodiscard]] std::string over_http(std::string uri) const {
    for (std::size_t place = 0; (place = uri.find(' ', place)) != std::string::npos;) uri.replace(place, 1, "%20");
    constexpr std::string_view scheme = "mlflow-artifacts:";
    if (!uri.starts_with(scheme)) return uri;
    const std::string place = uri.substr(scheme.size());
    const std::size_t path = std::min(place.find('/', place.starts_with("//") ? 2 : 0), place.size());
    const std::string own_scheme = server_.origin.substr(0, server_.origin.find("//"));
    return fmt::format("{}{}/api/2.0/mlflow-artifacts/artifacts{}",
                       path > 2 ? own_scheme + place.substr(0, path) : server_.origin, server_.path,
                       place.substr(path));
  }

  void set(CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); }

  void set_certificates() {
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

  Json perform(const std::string& url, const char* header, bool with_credentials = true) {
    const std::unique_ptr<curl_slist, CurlFree> headers{curl_slist_append(nullptr, header)};
    if (!headers) throw std::bad_alloc{};
    if (with_credentials && !credentials_.header().empty())
      curl_slist_append(headers.get(), credentials_.header().c_str());
    if (!workspace_.empty()) curl_slist_append(headers.get(), ("X-MLFLOW-WORKSPACE: " + workspace_).c_str());
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    reply_.clear();
    const QuietBrokenPipes quiet;  // some TLS libraries write to the socket themselves
    const CURLcode result = abort_.stop_requested() ? CURLE_ABORTED_BY_CALLBACK : curl_easy_perform(curl_.get());
    set(CURLOPT_UPLOAD, 0L);
    if (result == CURLE_PEER_FAILED_VERIFICATION)
      throw Outage{"its certificate is not trusted; name the right one in MLFLOW_TRACKING_SERVER_CERT_PATH"};
    if (result != CURLE_OK) throw Outage{curl_easy_strerror(result)};
    long status = 0;  // NOLINT(google-runtime-int): libcurl's type
    const char* location = nullptr;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    return accepted({status, std::move(reply_), location != nullptr ? location : "", retry_after}, credentials_);
  }

  Url server_;
  std::string artifact_origin_;
  Credentials credentials_{server_};
  std::string workspace_ = header_variable("MLFLOW_WORKSPACE");
  std::stop_token abort_;
  std::unique_ptr<CURL, CurlFree> curl_{curl_easy_init()};
  std::string reply_;
};

}  // namespace fulmen::detail::mlflow
