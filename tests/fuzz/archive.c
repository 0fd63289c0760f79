/* Reads, imports and places an export, and then reads its weights. The first bytes are the options.
 * The rest is a zip archive, or else a list of members of which this makes one, since no mutation
 * would get past their checksums. Each member is its name, a line feed, its bytes and a mark. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "client/formats/zip.h"
#include "client/model/prepare.h"
#include "client/model/weights/stream.h"
#include "common/memory.h"
#include "tests/fuzz/target.h"

typedef struct archive_choices {
    uint8_t workers, micro_batches, dtype, flags;
} archive_choices;

enum {
    RECOMPUTE = 1 << 0,
    TWICE = 1 << 1, /* it is its own export in train mode */
    SPLIT = 1 << 2,
    LITTLE_ROOM = 1 << 3,
    GPIPE = 1 << 4,
    MOST_READ_BYTES = 1 << 20,
};

static const char member_mark[] = "\n--\n";

static void add_member(FILE *out, FILE *directory, const uint8_t *name, const uint8_t *end)
{
    const uint8_t *line_end = memchr(name, '\n', TD_MIN(end - name, UINT16_MAX));
    if (!line_end)
        return;
    uint32_t size = (uint32_t)(end - line_end - 1);
    td_zip_member member = {.crc = (uint32_t)crc32(0, line_end + 1, size),
                            .packed_size = size,
                            .size = size,
                            .name_length = (uint16_t)(line_end - name)};
    td_zip_central central = {TD_ZIP_CENTRAL_MARK, .member = member,
                              .offset = (uint32_t)ftell(out)};
    fwrite(&central, sizeof central, 1, directory);
    fwrite(name, 1, member.name_length, directory);
    fwrite(&(td_zip_local){TD_ZIP_LOCAL_MARK, member}, sizeof(td_zip_local), 1, out);
    fwrite(name, 1, member.name_length, out);
    fwrite(line_end + 1, 1, size, out);
}

static void write_archive(FILE *out, const uint8_t *data, const uint8_t *end)
{
    TD_AUTO_FREE char *records = NULL;
    size_t size = 0;
    FILE *directory = td_text_stream(&records, &size);
    for (const uint8_t *mark;
         (mark = memmem(data, (size_t)(end - data), member_mark, strlen(member_mark)));
         data = mark + strlen(member_mark))
        add_member(out, directory, data, mark);
    fclose(directory);
    td_zip_end last = {TD_ZIP_END_MARK, .directory_size = (uint32_t)size,
                       .directory_offset = (uint32_t)ftell(out)};
    fwrite(records, 1, size, out);
    fwrite(&last, sizeof last, 1, out);
}

static td_status read_weights(const td_prepared *prepared, td_error *err)
{
    const Td__Program *program = prepared->model.program;
    for (size_t i = 0; i < program->n_weights; i++)
        if (prepared->archive->origins[i].tensor->info.bytes > MOST_READ_BYTES)
            return TD_OK;
    TD_CLEANUP(td_weight_stream_cleanup)
    td_weight_stream *stream = td_weight_stream_new(&prepared->model, prepared->archive);
    for (size_t i = 0; i < program->n_weights; i++) {
        uint32_t weight = 0;
        td_array_info info;
        TD_TRY(td_weight_stream_next(stream, &weight, &info, err));
        td_fuzz_require(program->weights[weight]->worker < program->n_workers,
                        "each weight has a worker");
        TD_AUTO_FREE char *bytes = td_allocate(info.bytes, 1);
        if (info.bytes > 0)
            TD_TRY(td_weight_stream_read(stream, bytes, info.bytes, err));
    }
    return TD_OK;
}

static td_status deploy(const char *path, archive_choices chosen, td_error *err)
{
    static const char *const workers[] = {"w0", "w1", "w2"};
    static const char *const cuts[] = {"layers.1", "layers.2"};
    static const uint64_t room[] = {100, 200, UINT64_MAX};
    static const td_dtype dtypes[] = {TD_NO_DTYPE, TD_BFLOAT16, TD_FLOAT64};
    TD_CLEANUP(td_prepared_clear) td_prepared prepared = {0};
    td_prepare_options options = {.name = "net",
                                  .exports = {path, chosen.flags & TWICE ? path : NULL},
                                  .dtype = dtypes[chosen.dtype % TD_COUNT(dtypes)]};
    td_status status = td_model_prepare(&prepared, &options, err);
    if (prepared.unsupported.count == 0)
        TD_TRY(status);

    size_t count = 1 + chosen.workers % TD_COUNT(workers);
    td_place_options placing = {
        .worker_count = count,
        .workers = workers,
        .free_bytes = chosen.flags & LITTLE_ROOM ? room : NULL,
        .split_count = chosen.flags & SPLIT ? count - 1 : 0,
        .split_at = cuts,
        .micro_batches = chosen.micro_batches % 4,
        .schedule = chosen.flags & GPIPE ? TD_PIPELINE_GPIPE : TD_PIPELINE_AUTO,
        .recompute = chosen.flags & RECOMPUTE,
        .fuse = true,
    };
    td_placement placement = {0};
    if (status != TD_OK)
        placing.micro_batches = 0;
    TD_TRY(td_model_place(&prepared.model, &placing, &placement, err));
    TD_AUTO_FREE uint8_t *packed =
        td_allocate(td__program__get_packed_size(prepared.model.program), 1);
    td__program__pack(prepared.model.program, packed);
    return status != TD_OK ? status : read_weights(&prepared, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    archive_choices chosen;
    if (size < sizeof chosen + 2)
        return 0;
    memcpy(&chosen, data, sizeof chosen);
    data += sizeof chosen;
    size -= sizeof chosen;
    FILE *file = fdopen(memfd_create("fuzz", 0), "w");
    td_fuzz_require(file, "there is a file");
    if (memcmp(data, "PK", 2) == 0)
        fwrite(data, 1, size, file);
    else
        write_archive(file, data, data + size);
    td_fuzz_require(fflush(file) == 0, "the input is written");

    TD_AUTO_FREE char *path = td_format("/proc/self/fd/%d", fileno(file));
    td_error err;
    td_status status = deploy(path, chosen, &err);
    if (status != TD_OK) {
        td_fuzz_require(status == err.status, "the status is that of the error");
        td_fuzz_require(status == TD_INVALID || status == TD_UNSUPPORTED || status == TD_LIMIT ||
                            status == TD_NOT_FOUND,
                        err.message);
    }
    if (getenv("TENSORD_FUZZ_VERBOSE"))
        puts(status == TD_OK ? "placed" : err.message);
    fclose(file);
    return 0;
}
