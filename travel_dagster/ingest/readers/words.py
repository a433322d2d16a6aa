"""English and Chinese synonyms of the values that the input tables allow."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalize_name(word: str) -> str:
    """Return `word` normalized: without case, character width, spaces and joining punctuation."""
    return re.sub(r"[\s_.\-]", "", unicodedata.normalize("NFKC", word).casefold())


def build_synonyms(**synonyms: str) -> dict[str, str]:
    """Map each keyword, and each of its space-separated `synonyms`, normalized, to the keyword."""
    return {
        normalize_name(word): key
        for key, words in synonyms.items()
        for word in [key, *words.split()]
    }


EVENT_WORDS = build_synonyms(
    view="views viewed click clicks clicked pv pageview pageviews browse browsed detail "
    "detail_view item_view view_item product_view 浏览 瀏覽 点击 點擊 查看 访问",
    favorite="favorites favourite favourites favorited fav like liked save saved wishlist "
    "add_to_wishlist bookmark collect 收藏 喜欢 关注 想去",
    cart="carts add add_to_cart add_cart added_to_cart basket add_to_basket "
    "加购 加購 购物车 加入购物车 加购物车",
    inquiry="inquiries enquiry enquiries inquire contact call quote 咨询 諮詢 询价 询问",
    purchase="purchases purchased buy bought order orders ordered book booked booking bookings "
    "pay paid payment transaction transactions reserve reservation reservations checkin checkins "
    "购买 購買 下单 下單 订单 支付 付款 预订 預訂 预定 成交 签到",
    reject="rejected rejection rejections declined dislike not_interested 拒绝 拒絕 拒单 不感兴趣",
    refund="refunds refunded cancel canceled cancelled cancellation cancellations reversed "
    "reversal chargeback 退款 退订 退单 退票 取消",
    consume="consumed redeem redeemed used stayed 消费 消費 核销 验票 入住 出行",
    review="reviews reviewed comment comments rate rated rating 评论 評論 评价 評價 点评 评分",
    search="searches searched query 搜索 搜尋 查询 检索",
)
KIND_WORDS = build_synonyms(
    poi="sight attraction place spot 景点 景區 景区 门票",
    hotel="hostel accommodation lodging 酒店 宾馆 民宿 住宿",
    route="tour itinerary package 线路 路线 跟团游 自由行",
)
FLAG_WORDS = build_synonyms(
    true="t yes y on available open 是 有 在售 上架",
    false="f no n off unavailable closed sold_out 否 无 停售 下架 售罄 满房",
)
