// The store's files: the uploaded ones, and those that stand for a job's results.

#include <ctime>

#include "base/random.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/jobs/store.h"
#include "coordinator/text/utf8.h"

namespace weft::jobs {
namespace {

constexpr size_t kChunkBytes = kMiB;
constexpr int64_t kMostFileBytes = 16 * kGiB;

}  // namespace

absl::Status Store::Upload::Append(std::string_view bytes) {
  if (file_.bytes + std::ssize(pending_) + std::ssize(bytes) > kMostFileBytes) {
    return InvalidArgument("the file is over {}", FormatBytes(kMostFileBytes));
  }
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kChunkBytes - pending_.size());
    pending_ += part;
    bytes.remove_prefix(part.size());
    if (pending_.size() == kChunkBytes) WEFT_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::StatusOr<File> Store::Upload::Finish(std::string_view name) {
  if (!pending_.empty()) WEFT_RETURN_IF_ERROR(Flush());
  file_.name = ValidUtf8(name);
  return file_;
}

absl::Status Store::Upload::Flush() {
  const std::lock_guard lock(store_.mutex_);
  WEFT_RETURN_IF_ERROR(
      store_.database_->Run("INSERT INTO chunks VALUES (?, ?, ?)",
                            {file_.number, file_.bytes, Database::Blob{pending_}}));
  file_.bytes += std::ssize(pending_);
  pending_.clear();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Store::Upload>> Store::BeginUpload() {
  const std::lock_guard lock(mutex_);
  WEFT_ASSIGN_OR_RETURN(File file, NewFile());
  return std::make_unique<Upload>(*this, std::move(file));
}

absl::StatusOr<File> Store::NewFile() {
  WEFT_RETURN_IF_ERROR(database_->Run("INSERT INTO files DEFAULT VALUES"));
  return File{.number = database_->last_inserted(),
              .id = fmt::format("file-{:016x}", RandomBits()),
              .created = std::time(nullptr)};
}

absl::Status Store::AddFile(const Upload& upload) {
  return Write([&] { return Publish(upload.file_); });
}

absl::Status Store::Publish(const File& file) {
  return database_->Run("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
                        {file.number, file.id, file.name, static_cast<int64_t>(file.kind), file.job,
                         file.bytes, file.created});
}

absl::StatusOr<std::vector<File>> Store::SelectFiles(
    const char* sql, std::initializer_list<Database::Value> values) {
  std::vector<File> files;
  WEFT_RETURN_IF_ERROR(database_->Run(sql, values, [&](Database::Row row) {
    files.push_back({row.Integer(0), std::string(row.Bytes(1)), std::string(row.Bytes(2)),
                     static_cast<File::Kind>(row.Integer(3)), row.Integer(4), row.Integer(5),
                     row.Integer(6)});
    return true;
  }));
  return files;
}

absl::StatusOr<File> Store::FindFile(std::string_view id) {
  WEFT_ASSIGN_OR_RETURN(const auto files, SelectFiles("SELECT * FROM files WHERE id = ?", {id}));
  if (files.empty()) return NotFound("there is no file \"{:.200}\"", id);
  return files[0];
}

absl::StatusOr<File> Store::GetFile(std::string_view id) {
  const std::lock_guard lock(mutex_);
  return FindFile(id);
}

absl::StatusOr<std::vector<File>> Store::ListFiles() {
  const std::lock_guard lock(mutex_);
  return SelectFiles("SELECT * FROM files WHERE id IS NOT NULL ORDER BY number", {});
}

Source Store::Read(const File& file) {
  return [this, file, done = int64_t{0},
          position = int64_t{0}]() mutable -> absl::StatusOr<std::string> {
    if (done == file.bytes) return "";
    WEFT_ASSIGN_OR_RETURN(std::string bytes, file.kind == File::Kind::kInput
                                                 ? ReadChunk(file, done)
                                                 : ReadRows(file, position));
    if (bytes.empty()) return NotFound("the file {} has been deleted", file.id);
    done += std::ssize(bytes);
    return bytes;
  };
}

absl::StatusOr<std::string> Store::ReadChunk(const File& file, int64_t start) {
  const std::lock_guard lock(mutex_);
  std::string bytes;
  WEFT_RETURN_IF_ERROR(database_->Run("SELECT bytes FROM chunks WHERE file = ? AND start = ?",
                                      {file.number, start}, [&](Database::Row row) {
                                        bytes = row.Bytes(0);
                                        return false;
                                      }));
  return bytes;
}

absl::StatusOr<std::string> Store::ReadRows(const File& file, int64_t& position) {
  std::string rows;
  while (rows.empty()) {
    WEFT_ASSIGN_OR_RETURN(const v1::Results page, ReadResults(file.job, position));
    if (page.results().empty()) break;
    for (const v1::Result& result : page.results()) {
      if (result.failed() == (file.kind == File::Kind::kErrors)) rows.append(result.json()) += '\n';
      position = static_cast<int64_t>(result.position()) + 1;
    }
  }
  return rows;
}

absl::Status Store::DeleteFile(std::string_view id) {
  WEFT_ASSIGN_OR_RETURN(const File file, GetFile(id));
  if (file.kind != File::Kind::kInput) {
    WEFT_RETURN_IF_ERROR(Amend(file.job, [](v1::Job& job) { job.set_lacks_results(true); }));
    // A range at a time, since the rows of one kind may be far apart.
    for (int64_t start = 0;;) {
      WEFT_ASSIGN_OR_RETURN(const v1::Results page, ReadResults(file.job, start));
      if (page.results().empty()) break;
      const auto last = static_cast<int64_t>(page.results().rbegin()->position());
      WEFT_RETURN_IF_ERROR(
          DeleteAll("DELETE FROM results WHERE job = ? AND failed = ? AND position BETWEEN ? AND ?",
                    {file.job, int64_t{file.kind == File::Kind::kErrors}, start, last}));
      start = last + 1;
    }
  }
  return Write([&] {
    WEFT_ASSIGN_OR_RETURN(
        const auto users,
        SelectJobs("SELECT number, job FROM jobs WHERE is_running AND input = ?", {id}));
    if (users.empty()) return Withdraw(file);
    return FailedPrecondition("{} is the input of {}, which is running: cancel that first", id,
                              users[0].job.id());
  });
}

absl::Status Store::Withdraw(const File& file) {
  // The sweeper waits for the lock, and then finds the id still there if this has been undone.
  SweepFile(file.number);
  return database_->Run("UPDATE files SET id = NULL WHERE number = ?", {file.number});
}

}  // namespace weft::jobs
