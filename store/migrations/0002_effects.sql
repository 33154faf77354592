-- Format 2 changes events and views, and no other table. This mark has the views made again from the log.
UPDATE onward_head SET views_broken = 1;
