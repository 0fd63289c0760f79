/* A .npz file is a zip archive of .npy files, which its central directory lists. */
#include <inttypes.h>
#include <string.h>

#include "client/formats/npy.h"
#include "client/formats/zip_read.h"
#include "common/excerpt.h"
#include "common/memory.h"

static bool ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
}

/* Much else is a zip archive too, and people will try it. */
static td_status refuse_other_archives(const char *name, td_error *err)
{
    if (ends_with(name, "/data.pkl"))
        return td_fail(err, TD_UNSUPPORTED,
                       "it is a pickle from torch.save(); save the tensors as safetensors");
    if (strcmp(name, "[Content_Types].xml") == 0 || strcmp(name, "META-INF/manifest.xml") == 0)
        return td_fail(err, TD_UNSUPPORTED, "it is a spreadsheet or a document; save it as CSV");
    return TD_OK;
}

static td_status add_member(td_source *source, uint64_t *offset, bool *has_arrays, td_error *err)
{
    td_zip_record found;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(td_zip_read_record(source->region, *offset, &found, &name, err));
    TD_TRY(refuse_other_archives(name, err));
    td_entry entry = {NULL, found.offset, sizeof(td_zip_local) + found.packed_size, *offset};
    *offset = found.next;
    if (ends_with(name, "/") || strncmp(name, "__MACOSX/", 9) == 0)
        return TD_OK;
    if (ends_with(name, ".npy")) {
        *strrchr(name, '.') = '\0';
        *has_arrays = true;
    }
    return td_source_add(source, name, entry, err);
}

static td_status select_member(td_source *source, const td_entry *entry, td_error *err)
{
    td_zip_record found;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(td_zip_read_record(source->region, entry->description, &found, &name, err));
    TD_TRY(td_zip_open(source->region, &found, &source->member, err));
    td_status status = td_npy_read_header(source->member, &source->stored, err);
    if (status == TD_INVALID && !ends_with(name, ".npy"))
        return td_fail(err, TD_INVALID,
                       "the zip archive holds '%s', which is not a .npy array; unzip it, or pipe "
                       "it through 'unzip -p'",
                       td_excerpt_of_name(name).text);
    TD_TRY(status);
    uint64_t size = td_input_position(source->member) + source->stored.info.bytes;
    if (size != found.size)
        return td_fail(err, TD_INVALID,
                       "its header promises %" PRIu64 " bytes, but it has %" PRIu64, size,
                       found.size);
    return TD_OK;
}

static td_status open_npz(td_source *source, const td_read_options *options, td_error *err)
{
    source->named = true;
    TD_TRY(td_input_take_region(source->input, UINT64_MAX, &source->region, err));
    source->end = source->region.size;
    uint64_t offset;
    uint64_t stop;
    TD_TRY(td_zip_find_directory(source->region, &offset, &stop, err));
    bool has_arrays = false; /* by their names; if not, the first member has to show it */
    while (offset < stop)
        TD_TRY(add_member(source, &offset, &has_arrays, err));

    /* Members that shared their bytes would let a small file inflate without bound. */
    td_source_sort(source);
    for (size_t i = 1; i < source->count; i++)
        if (source->entries[i - 1].offset + source->entries[i - 1].size > source->entries[i].offset)
            return td_zip_damaged("its members overlap", err);
    return source->count == 0 || has_arrays ? TD_OK : select_member(source, source->entries, err);
}

const td_decoder td_npz_decoder = {.open = open_npz, .select = select_member};
