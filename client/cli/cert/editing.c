#include "client/cli/cert/editing.h"

#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/ini.h"
#include "common/memory.h"

static void rewrite(FILE *out, char *text, const td_cluster_edit *edit)
{
    TD_AUTO_FREE char *doomed =
        td_format("worker %s", edit->remove_worker ? edit->remove_worker : "");
    bool removing = false;
    bool needs_revocations = edit->add_revocations;
    while (text && *text) {
        const char *line = strsep(&text, "\n");
        TD_AUTO_FREE char *section = NULL;
        td_ini_line kind = td_ini_classify(line, &section);
        if (section)
            removing = strcmp(section, doomed) == 0;
        if (!removing || kind == TD_INI_COMMENT)
            fprintf(out, "%s\n", line);
        if (needs_revocations && section && strcmp(section, "cluster") == 0) {
            fputs("revocations = " TD_CRL_FILE "\n", out);
            needs_revocations = false;
        }
    }
    if (edit->add_worker)
        fprintf(out, "\n[worker %s]\naddress = %s\n", edit->add_worker, edit->address);
}

td_status td_cluster_edit_draft(td_cert_folder *certs, const td_cluster_edit *edit, td_error *err)
{
    const char *path = certs->cluster->path;
    TD_AUTO_FREE char *before = NULL;
    TD_TRY(td_file_read_text(path, &before, err));
    struct stat file;
    if (stat(path, &file) != 0)
        return td_file_fail(path, err);
    TD_AUTO_FREE char *after = NULL;
    size_t size = 0;
    FILE *out = td_text_stream(&after, &size);
    rewrite(out, before, edit);
    fclose(out);
    return td_drafts_add_text(&certs->drafts, path, after, file.st_mode & 0777, err);
}
