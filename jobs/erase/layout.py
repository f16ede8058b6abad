"""The tables that hold a subject in one store, as the job's keys and the foreign keys give them."""

from sweeper import Child, Family, FleetSettings, Link, Store, SweeperError, Table

from .masks import Mask
from .settings import Settings


class Layout:
    """The subject's table, with its family and its masks."""

    def __init__(self, settings: Settings, store: Store, fleet: FleetSettings | None) -> None:
        tables, name = store.tables, settings.table or ""
        self.store, self.database = store, store.database
        self.root = tables.named(name, settings.mapping(fleet, name))
        self.root.require(*filter(None, [settings.tenant_column]))
        masked = {tables.named(name).info for name in settings.mask}
        children = [Child(each) if isinstance(each, str) else each for each in settings.children]
        going = [child for child in children if tables.named(child.table).info not in masked]
        self.family = family = Family(
            tables, self.root, going, settings.cascade, settings.unlink, list(settings.mask)
        )
        joins = [self._join(child) for child in children if child.on and child not in going]
        self.masks = [
            Mask.of(family, family.named(table), values, joins)
            for table, values in settings.mask.items()
        ]

    @property
    def tables(self) -> list[Table]:
        """All that an erasure may change."""
        staying = [mask.table for mask in self.masks] + [link.child for link in self.family.unlinks]
        return list(dict.fromkeys([*self.family.members, *staying]))

    def mask_sets(self, link: Link) -> bool:
        """Whether a mask sets one of the link's columns."""
        masks = (mask for mask in self.masks if link in mask.links)
        return any(own in mask.values for mask in masks for own, _ in link.pairs)

    def _join(self, child: Child) -> Link:
        """The link that `children` declares for a masked table."""
        family = self.family
        parent = family.named(child.parent) if child.parent else self.root
        if parent not in family.members:
            raise SweeperError(f"list {parent}, the parent of {child.table}, under `children`")
        link = Link.declared(family.named(child.table), parent, child.on)
        if not parent.is_unique(*child.on.values()):
            raise SweeperError(f"the `on` of {child.table} must name a unique key of {parent}")
        return link
