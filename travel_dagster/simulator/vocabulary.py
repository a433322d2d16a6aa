"""The cities, categories and tickets that the marketplace is made of. Brands are invented."""

from typing import NamedTuple

from travel_dagster.simulator import planted


class City(NamedTuple):
    name: str
    lat: float
    lon: float
    neighbour: int
    chinese: bool = True


CITIES = (
    City(planted.SKI_CITY, 39.90, 116.41, 1),
    City(planted.NO_SKI_TOWN, 39.54, 116.68, 0),
    City(planted.FAVOURITES_CITY, 31.23, 121.47, 3),
    City("Suzhou", 31.30, 120.59, 2),
    City("Chengdu", 30.57, 104.07, 5),
    City("Leshan", 29.55, 103.77, 4),
    City("Vancouver", 49.28, -123.12, 7, chinese=False),
    City("Whistler", 50.12, -122.95, 6, chinese=False),
)
EMPTY_TOWN = City(planted.EMPTY_TOWN, 39.98, 117.08, 0)


class Category(NamedTuple):
    """Each field from `winter` on is a coefficient of that context in the category's log-odds."""

    name: str
    kind: str
    price: float
    nouns_zh: str
    nouns_en: str
    topic_zh: str
    topic_en: str
    base: float = 0
    winter: float = 0
    evening: float = 0
    weekend: float = 0
    family: float = 0
    couple: float = 0
    rain: float = 0


# A city's items cycle through the categories. The planted ids depend on the first four.
# fmt: off
CATEGORIES = (
    Category("ski resort", "poi", 260, "滑雪场 滑雪度假村", "Ski Resort,Ski Area",
             "滑雪 雪道 缆车 单板 教练 粉雪 雪具 冬季",
             "skiing slopes lifts snowboard instructor powder snow winter",
             base=-0.8, winter=2.4),
    Category("theme park", "poi", 220, "乐园 游乐园", "Theme Park,Funland",
             "过山车 摩天轮 巡游 亲子 孩子 木马 烟花 刺激",
             "coaster rides parade kids family carousel fireworks fun",
             base=0.2, weekend=0.5, family=1.0),
    Category("museum", "poi", 60, "博物馆 美术馆", "Museum,Gallery",
             "展览 文物 历史 讲解 书画 青铜 馆藏 艺术",
             "exhibits relics history curator paintings bronze art archive",
             base=0.2, evening=-0.8, rain=1.3),
    Category("park", "poi", 25, "公园 植物园", "Park,Gardens",
             "散步 湖泊 草坪 赏花 划船 野餐 树林 晨练",
             "stroll lake lawns blossom boating picnic trees jogging",
             base=0.5, winter=-0.4, rain=-1.8),
    Category("water park", "poi", 150, "水世界 水上乐园", "Water Park,Splash World",
             "戏水 滑道 泳池 冲浪 漂流 清凉 夏天 孩子",
             "splash slides pools waves rafting cool summer kids",
             base=-0.8, winter=-2.2, family=0.6, rain=-1.0),
    Category("zoo", "poi", 110, "动物园 海洋馆", "Zoo,Aquarium",
             "熊猫 海豚 喂食 亲子 孩子 科普 企鹅 长颈鹿",
             "pandas dolphins feeding family kids learning penguins apes",
             base=-0.7, evening=-0.6, family=2.2, rain=-0.6),
    Category("hot spring", "poi", 190, "温泉 汤泉", "Hot Springs,Spa",
             "泡汤 情侣 浪漫 按摩 私汤 放松 养生 桑拿",
             "soak couples romantic massage private relax wellness sauna",
             base=-0.7, winter=0.6, evening=0.5, couple=2.2),
    Category("temple", "poi", 40, "寺 禅院", "Temple,Abbey",
             "祈福 古刹 钟声 佛像 素斋 清晨 宝塔 宁静",
             "prayer ancient bells statues monks dawn pagoda quiet",
             base=-0.5, evening=-1.6),
    Category("night market", "poi", 70, "夜市 不夜城", "Night Market,Lantern Street",
             "夜景 灯光 小吃 演出 酒吧 夜游 烧烤 热闹",
             "night lights snacks shows bars evening barbecue lively",
             base=-0.8, evening=2.0, couple=0.5),
    Category("farm", "poi", 80, "农庄 采摘园", "Farm,Orchard",
             "采摘 草莓 郊区 周末 农家 垂钓 田园 露营",
             "picking berries country weekend harvest fishing barn camping",
             base=-1.4, weekend=2.0, family=0.5, rain=-1.0),
    Category("hotel", "hotel", 480, "酒店 大酒店", "Hotel,Suites",
             "客房 早餐 大堂 健身 商务 地铁 前台 停车",
             "rooms breakfast lobby gym business metro reception parking",
             base=0.5),
    Category("guesthouse", "hotel", 260, "民宿 客栈", "Guesthouse,Inn",
             "房东 庭院 厨房 温馨 露台 老街 阁楼 茶室",
             "host courtyard kitchen cosy terrace lane loft tearoom",
             base=0.5),
    Category("apartment", "hotel", 360, "公寓 度假屋", "Apartments,Lodge",
             "整套 洗衣 阳台 客厅 长住 自助 电梯 宽敞",
             "flat laundry balcony lounge longstay keypad elevator roomy",
             base=0.3, family=0.4),
    Category("island tour", "route", 3200, "海岛游 海滨之旅", "Island Tour,Coast Cruise",
             "海岛 沙滩 潜水 游艇 珊瑚 日落 椰林 海风",
             "island beach diving yacht coral sunset palms breeze",
             base=-0.9, winter=-0.5),
    Category("heritage tour", "route", 1500, "古迹游 古镇之旅", "Heritage Tour,Old Town Walk",
             "古镇 城墙 遗址 宫殿 民俗 石窟 王朝 故居",
             "heritage walls ruins palace folklore caves dynasty manor",
             base=-0.9),
    Category("hiking tour", "route", 900, "徒步游 登山之旅", "Hiking Tour,Mountain Trek",
             "徒步 登山 峡谷 瀑布 云海 森林 向导 日出",
             "hiking summit canyon waterfall ridge forest guide sunrise",
             base=-0.9, winter=-0.5),
    Category("food tour", "route", 600, "美食游 寻味之旅", "Food Tour,Tasting Trail",
             "美食 火锅 品茶 集市 烹饪 酒庄 点心 海鲜",
             "food hotpot tea stalls cooking winery pastry seafood",
             base=-0.9),
    Category(planted.AGENCY_CATEGORY, "poi", 300, "旅行社 旅游门店", "Travel Agency,Travel Bureau",
             "签证 机票 包车 咨询 代订 保险 跟团 门店",
             "visas flights charter advice booking insurance groups office",
             base=-1.2),
)
# fmt: on

BRANDS_ZH = ("金云青龙翠天锦碧明瑞紫银华东南松", "山湖溪泉岭湾林谷川峰桥亭海石月光")
BRANDS_EN = (
    (
        "Amber",
        "Cedar",
        "Silver",
        "Maple",
        "Fox",
        "Heron",
        "Birch",
        "Stone",
        "Elk",
        "Willow",
        "Raven",
        "Aspen",
    ),
    (
        "brook",
        "field",
        "ridge",
        "wood",
        "vale",
        "haven",
        "crest",
        "ford",
        "gate",
        "mere",
        "dale",
        "view",
    ),
)
STYLES_ZH = ("乡村", "现代", "古典")
VERDICTS_EN = ("Awful", "Disappointing", "Fine", "Good", "Wonderful")
VERDICTS_ZH = ("很差", "失望", "一般", "不错", "非常好")
ROOM_TYPES = (planted.STRICT_ROOM_TYPE, "private room", "shared room")
COMPANIONS = ("solo", "couple", "family", "friends")


class Ticket(NamedTuple):
    type: str
    title_zh: str
    title_en: str
    price_factor: float
    valid_days: str = "1234567"


TICKETS = (
    Ticket("adult", "成人票", "adult ticket", 1.0),
    Ticket("child", "儿童票", "child ticket", 0.5),
    Ticket("family", "亲子家庭套票", "family pass", 2.2),
    Ticket("couple", "情侣双人票", "couple pass", 1.8),
    Ticket("student", "学生票", "student ticket", 0.6),
    Ticket("night", "夜场票", "night ticket", 0.7),
    Ticket("adult", "平日特惠", "weekday saver", 0.8, "1234"),
    Ticket("adult", "周末特惠", "weekend special", 0.9, "567"),
    Ticket("group", "跟团一日游", "group day tour", 2.5),
)
ADULT, CHILD, FAMILY, COUPLE, STUDENT, NIGHT, WEEKDAY, WEEKEND, GROUP = range(len(TICKETS))
