#include "client/cli/naming.h"

#include <fnmatch.h>
#include <string.h>

#include "common/memory.h"

bool td_name_matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

char *td_name_rewrite(const td_job *job, const char *name)
{
    const char *strip = td_job_flag(job, TD_FLAG_STRIP_PREFIX);
    const char *prefix = td_job_flag(job, TD_FLAG_PREFIX);
    if (strip && strncmp(name, strip, strlen(strip)) == 0)
        name += strlen(strip);
    return td_format("%s%s", prefix ? prefix : "", name);
}
